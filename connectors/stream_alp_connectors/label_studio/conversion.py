"""Converts requests to Label Studio tasks, and its annotations to labels."""

import html
import json
from typing import Any

from stream_alp.messages.records import Request
from stream_alp.settings import Settings
from stream_alp_connectors.label_studio.client import Annotation

# The classes are task data, so this markup contains no user input, and a change of classes needs
# no new project.
LABEL_CONFIG = """\
<View>
  <Header value="$task"/>
  <Text name="text" value="$text"/>
  <Choices name="label" toName="text" value="$classes" choice="single" required="true"/>
</View>"""

# Label Studio reads `$name` in a choice as a task field. This invisible character prevents it.
_WORD_JOINER = "\u2060"


def format_instructions(settings: Settings) -> str:
    """Return the guidance as escaped HTML."""
    return "".join(
        f"<p><b>{html.escape(name)}</b>: {html.escape(text)}</p>"
        for name, text in settings.guidance.items()
    )


def build_task_data(request: Request) -> dict[str, Any]:
    """Return the fields that `LABEL_CONFIG` reads, and the request id."""
    features = [
        f"{name}: {json.dumps(value, ensure_ascii=False)}"
        for name, value in (request.features or {}).items()
    ]
    text = "\n\n".join(part for part in (request.text, "\n".join(features)) if part)
    return {
        "request": request.request,
        "task": _replace_nul(request.task),
        "text": _replace_nul(text),
        "classes": [_build_choice(str(label)) for label in request.classes],
    }


def extract_label(annotation: Annotation) -> str | None:
    """Return the chosen label, or None for a skip. Several choices join to an unknown class."""
    choices = [
        str(choice)
        for part in annotation.result or ()
        for choice in part.get("value", {}).get("choices", ())
    ]
    return " + ".join(choices) if choices and not annotation.was_cancelled else None


def _build_choice(name: str) -> dict[str, str]:
    return {"value": name.replace("$", f"${_WORD_JOINER}"), "alias": name}


def _replace_nul(text: str) -> str:
    """PostgreSQL rejects JSON that contains a NUL, which would fail the whole import."""
    return text.replace("\0", "\ufffd")
