"""What each action of the table asks of whoever uses it. One that is not named here is offered to nobody."""

from typing import NamedTuple

from runwatch.core.model.access import Permission


class Need(NamedTuple):
    permission: Permission
    local: bool = False  # it reaches this machine's own files, so a remote person never gets it
    sandboxes: bool = False  # it is of no use in a workspace that has no host for them


_IDS = {
    Need(Permission.READ): """
        lines.up lines.down lines.page_up lines.page_down lines.first lines.last
        tab.runs tab.targets focus.next focus.previous
        app.refresh app.theme app.identity app.palette app.help app.quit
        picker.choose picker.up picker.down picker.close help.close identity.close
        output.follow output.next output.previous output.search output.copy output.leave output.filter
        output.select output.go_to output.wrap output.numbers output.times output.stream output.frames
        output.left output.right prompt.accept prompt.regex prompt.cancel
        panes.zoom panes.unpin panes.next panes.previous panes.left panes.right panes.up panes.down
        panes.failed target_output.all target_output.refresh target_output.help target_output.close
        run.batch run.details details.copy details.close filter.keep filter.clear
        runs.clear runs.pin runs.filter runs.open runs.status runs.logs runs.since runs.host runs.principal
        runs.sort runs.reverse runs.zoom runs.pin_all runs.unpin_all
        batch.open batch.pin_all batch.pin_group batch.close
        targets.filter targets.output targets.clear targets.choose targets.fold targets.unfold
        targets.fold_all list_filter.keep list_filter.clear previews.copy
    """,
    Need(Permission.READ, sandboxes=True): """
        tab.sandboxes sandboxes.copy sandboxes.filter sandboxes.clear snapshots.copy
    """,
    Need(Permission.RUN): """
        run.launch run.rerun run.edit run.cancel run.abandon batch.rerun batch.cancel
        targets.launch targets.mark targets.unmark targets.mark_all
        form.submit form.previous_choice form.next_choice form.recall form.more form.newline form.clear
        form.toggle form.next form.previous form.close
        confirm.yes confirm.no value.submit value.close
    """,
    Need(Permission.RUN, sandboxes=True): "sandboxes.launch",
    Need(Permission.SANDBOXES, sandboxes=True): """
        sandboxes.create sandboxes.call_off sandboxes.extend sandboxes.snapshot sandboxes.remove
        snapshots.use snapshots.remove
        sandbox_form.submit sandbox_form.next_choice sandbox_form.previous_choice sandbox_form.next
        sandbox_form.previous sandbox_form.clear sandbox_form.close
    """,
    Need(Permission.SHELL): "runs.shell targets.shell",
    Need(Permission.SHELL, sandboxes=True): "sandboxes.shell",
    Need(Permission.COPY): """
        targets.files files.open files.parent files.filter files.go_to files.user files.refresh files.back
        files.help files.close viewer.refresh viewer.close path.accept path.close
    """,
    Need(Permission.COPY, sandboxes=True): "sandboxes.files",
    Need(Permission.COPY, local=True): """
        files.download files.upload files.cancel viewer.download path.complete
    """,
    Need(Permission.PREVIEW): "targets.expose previews.share previews.remove",
    Need(Permission.PREVIEW, sandboxes=True): "sandboxes.expose",
    Need(Permission.APPROVE): "tab.inbox inbox.review review.approve review.deny review.close",
    Need(Permission.AUDIT): "tab.audit audit.run audit.filter audit.clear audit.copy",
    Need(Permission.MANAGE, local=True): """
        run.forget output.save form.save recall.remove naming.save naming.close
        tab.hosts hosts.add hosts.check hosts.edit hosts.remove hosts.color hosts.read_only
        hosts.login hosts.launch hosts.shell
        host_form.submit host_form.next host_form.previous host_form.close
        host_key.trust host_key.refuse host_color.choose host_color.close
    """,
}

NEEDS = {action_id: need for need, ids in _IDS.items() for action_id in ids.split()}
