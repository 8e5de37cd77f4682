"""An SMTP server that wants STARTTLS and a login. Usage: serve_mail.py CERT KEY PASSWORD FOLDER

Each mail is parsed by Python's own library, and written to FOLDER as JSON.
"""

import asyncio
import email
import email.policy
import json
import ssl
import sys
from pathlib import Path

from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword, Session

CERT, KEY, PASSWORD, FOLDER = sys.argv[1:]


class Inbox:
    async def handle_DATA(self, _server: SMTP, _session: Session, envelope: Envelope) -> str:
        mail = email.message_from_bytes(envelope.original_content or b"", policy=email.policy.default)
        parts = [
            {"type": part.get_content_type(), "name": part.get_filename(), "text": part.get_content()}
            for part in mail.walk()
            if not part.is_multipart()
        ]
        headers = {name: str(value) for name, value in mail.items()}
        draft = Path(FOLDER, "draft")
        draft.write_text(json.dumps({"to": envelope.rcpt_tos, "headers": headers, "parts": parts}))
        draft.rename(Path(FOLDER, f"{len(list(Path(FOLDER).glob('*.json')))}.json"))
        return "250 OK"


def check(_server: SMTP, _session: Session, _envelope: Envelope, _mechanism: str, login: LoginPassword) -> AuthResult:
    return AuthResult(success=login == LoginPassword(b"reconcile", PASSWORD.encode()), handled=False)


async def main() -> None:
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(CERT, KEY)

    def session() -> SMTP:
        return SMTP(
            Inbox(), hostname="lab", tls_context=tls, require_starttls=True, auth_required=True, authenticator=check
        )

    server = await asyncio.get_running_loop().create_server(session, "127.0.0.1", 0)
    print(f"listening on 127.0.0.1:{server.sockets[0].getsockname()[1]}", file=sys.stderr, flush=True)
    await server.serve_forever()


asyncio.run(main())
