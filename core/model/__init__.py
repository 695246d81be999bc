"""The records, requests and errors that cross the supervisor's socket, and the pure logic around them.

Every other part imports this one, which does no I/O. A short command's time is mostly imports, so what
`exec` needs (runs, options, output, errors, request) is kept apart from what it does not.
"""
