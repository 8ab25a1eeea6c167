"""An RTSP server on loopback that requires a password: `python rtsp_camera.py PORT WIDTH PASSWORD [KEY.pem]`.

It prints its port. With a file that contains a certificate and its key, it serves over TLS.
"""

import sys

import gi

gi.require_versions({"Gst": "1.0", "GstRtspServer": "1.0"})
from gi.repository import Gio, GLib, Gst, GstRtspServer  # noqa: E402

port, width, password, *key_files = sys.argv[1:]
Gst.init([])
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(
    f"( videotestsrc is-live=true ! video/x-raw,format=I420,width={width},height=96,framerate=15/1 "
    "! x264enc tune=zerolatency speed-preset=ultrafast key-int-max=15 ! rtph264pay name=pay0 "
    "audiotestsrc is-live=true ! alawenc ! rtppcmapay name=pay1 )"
)
factory.add_role_from_structure(
    Gst.Structure.new_from_string("user,media.factory.access=true,media.factory.construct=true")
)
token = GstRtspServer.RTSPToken()
token.set_string("media.factory.role", "user")
auth = GstRtspServer.RTSPAuth()
auth.add_basic(GstRtspServer.RTSPAuth.make_basic("admin", password), token)
if key_files:
    auth.set_tls_certificate(Gio.TlsCertificate.new_from_file(key_files[0]))
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
server.set_auth(auth)
for path in ("/camera", "/live@main"):
    server.get_mount_points().add_factory(path, factory)
server.attach(None)
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
