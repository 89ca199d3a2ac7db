"""The web page, for chats and jobs: its static files, and the private routes behind it.

The page is plain JavaScript modules in `static`, which start from `app.js` and need no build. It
chats through `/v1/chat/completions`, and does its other work through `/internal/page`. Its jobs are
in the same store as those of the commands. A "trial" is a short-lived job that the form starts, on
a sample of the rows, and that the list of jobs leaves out.

No text from a model or a file is ever parsed as HTML, and the page loads nothing from another host.
A visitor reaches only the jobs and uploads that the visitor may use, and no path in an uploaded
table opens a file on the server.
"""
