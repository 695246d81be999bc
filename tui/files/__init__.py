"""The file browser. `browser.FileBrowser(client, target)` is the screen to push."""
