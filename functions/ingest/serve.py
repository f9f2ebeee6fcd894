"""The same function as app.py, as a web server for the Lambda Web Adapter."""

from importlib import import_module

from intentmesh.hosts.aws.web_adapter import serve

app = import_module("app")  # beside this file, which on Lambda is in no package
serve(app.host, app.handler.app)
