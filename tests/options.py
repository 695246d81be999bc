"""A value other than the default for each declared option, so that tests cover a new one by themselves."""

from runwatch.core.model import options, sandboxes

SECRET = "SAMPLE_SECRET"  # the test must put it in the environment

_TYPED = {
    options.TEXT: "two words",
    options.VARIABLES: "A=b",
    options.SECRETS: SECRET,
    sandboxes.VOLUMES: "a:/b",
}


def typed(option):
    """Return the sample as a person types it, or True for a switch."""
    if option.kind in (options.SWITCH, options.STDIN):
        return True
    return _TYPED.get(option.kind) or next(iter(option.kind.choices), "7")


def value(option):
    """Return the sample as its spec holds it."""
    if (text := typed(option)) is True:
        return True
    if option.kind is options.VARIABLES:
        return dict([text.split("=")])
    parsed = option.kind.parse(text)
    return (parsed,) if option.kind.repeats or option.kind is options.SECRETS else parsed


def every_field(spec, *without):
    return {name: value(option) for name, option in options.options_of(spec).items() if name not in without}
