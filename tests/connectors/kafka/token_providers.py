"""Providers of unsigned JWTs, which a broker's default OAUTHBEARER validator accepts."""

import json
import time
from base64 import urlsafe_b64encode


def create_token(user, lifetime_seconds=600):
    """Return the token and its expiry in milliseconds, as the MSK IAM signer does."""
    expiry_time = time.time() + float(lifetime_seconds)
    parts = {"alg": "none"}, {"sub": user, "exp": expiry_time}
    encoded = [urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts]
    return ".".join([*encoded, ""]), round(expiry_time * 1000)
