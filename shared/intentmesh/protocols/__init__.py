"""The codecs for the protocols that callers and peers speak.

Each folder is one protocol, and its `peer.py` has the transport. The modules beside the folders are
shared. To add a protocol, add its folder and its line in `intentmesh_core.catalogue.protocols`.
A codec only translates: it never uses the store or decides where a request goes.
"""
