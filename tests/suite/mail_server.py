"""An SMTP server that wants TLS and a password, and keeps its mail in ./mail. Arguments: the port, and smtp or smtps."""

import signal
import ssl
import sys

from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Mailbox
from aiosmtpd.smtp import AuthResult


def authenticate(server, session, envelope, mechanism, given):
    return AuthResult(success=(given.login, given.password) == (b"app", b"p@ss"), handled=False)


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("cert.pem", "key.pem")
if sys.argv[2] == "smtps":
    tls = {"ssl_context": context, "auth_require_tls": False}
else:
    tls = {"tls_context": context, "require_starttls": True}
Controller(Mailbox("mail"), "127.0.0.1", int(sys.argv[1]), authenticator=authenticate, auth_required=True, **tls).start()
signal.pause()
