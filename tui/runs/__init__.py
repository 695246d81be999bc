"""The Runs tab: the list of runs with its filter, their output panes, and the dialogs
about a run or a batch.
"""
