"""The OpenAPI document of one service, with its classes and its field mapping."""

from importlib.metadata import version
from typing import Any

import msgspec

from stream_alp import limits
from stream_alp.explanation import Explanation
from stream_alp.messages.records import Prediction
from stream_alp.settings import Settings
from stream_alp_connectors.http.scoring.config import ServeConfig

Schema = dict[str, Any]

_REFERENCE_TEMPLATE = "#/components/schemas/{name}"
_NAME: Schema = {"type": ["string", "integer"], "maxLength": limits.MAX_NAME_CHARACTERS}
_OPTIONAL_NAME = _NAME | {"type": ["string", "integer", "null"]}
_TASK = _NAME | {"minLength": 1}
_CONTENT: Schema = {
    "text": {"type": ["string", "null"]},
    "features": {
        "type": ["object", "null"],
        "additionalProperties": {
            "type": ["number", "boolean", "string", "null", "array"],
            "items": {"type": ["string", "null"]},
        },
    },
}
_HAS_CONTENT = [
    {"required": ["text"], "properties": {"text": {"type": "string"}}},
    {"required": ["features"], "properties": {"features": {"type": "object"}}},
]
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {"type": "string", "description": "The cause, as a sentence."},
        "reason": {"type": "string", "description": "The cause, as a short code."},
        "indices": {
            "type": "array",
            "items": {"type": "integer"},
            "description": "The rejected items of a list.",
        },
    },
}
_STORED = {"type": "object", "required": ["stored"], "properties": {"stored": {"type": "integer"}}}
_ERROR_DESCRIPTIONS = {
    401: "The token is missing or unknown.",
    403: "The request is cross-origin, or names a host other than loopback without tokens.",
    408: "The body did not arrive in time.",
    413: "The body, the list or one of its items is too large.",
    422: "The body is invalid.",
    503: "The server is starting or overloaded, or cannot write. Repeat the request.",
}


def build_document(settings: Settings, config: ServeConfig, uses_tokens: bool) -> Schema:
    """Return an OpenAPI 3.1 document."""
    _, schemas = msgspec.json.schema_components(
        [Prediction, Explanation], ref_template=_REFERENCE_TEMPLATE
    )
    schemas |= {
        "Event": _build_event_schema(settings),
        "Feedback": _build_feedback_schema(settings),
        "Error": _ERROR,
    }
    max_length = config.max_list_length
    predict = _build_operation(
        "predict",
        "Predict one event, or a list of them",
        _allow_list("Event", max_length),
        _describe_json("A prediction for each event.", _allow_list("Prediction", max_length)),
    )
    feedback = _build_operation(
        "sendFeedback",
        "Store one label, or a list of them",
        _allow_list("Feedback", max_length),
        _describe_json("The labels are durable.", _STORED),
    )
    explain = _build_operation(
        "explain",
        "Name the words and features behind one event's label",
        _refer_to("Event"),
        _describe_json("The explanation.", _refer_to("Explanation")),
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "stream-alp", "version": version("stream-alp")},
        "security": [{"token": []}] if uses_tokens else [],
        "paths": {
            "/v1/predict": {"post": predict},
            "/v1/feedback": {"post": feedback},
            "/v1/explain": {"post": explain},
            "/healthz": _build_text_path("checkLiveness", "The liveness probe", security=[]),
            "/readyz": _build_text_path("checkReadiness", "The readiness probe", security=[]),
            "/metrics": _build_text_path("getMetrics", "Prometheus metrics"),
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _build_event_schema(settings: Settings) -> Schema:
    if settings.has_paths:
        sources = ", ".join(f"`{source}`" for source in settings.list_sources())
        return {"type": "object", "description": f"The field mapping reads {sources}."}
    return {
        "type": "object",
        "required": ["id", "task"],
        "properties": {"id": _NAME, "task": _TASK, **_CONTENT},
        "anyOf": _HAS_CONTENT,
        "examples": [{"id": "m1", "task": "inbox", "text": "Claim your prize"}],
    }


def _build_feedback_schema(settings: Settings) -> Schema:
    def build_variant(title: str, required: Schema, **optional: Schema) -> Schema:
        required = required | {"label": {"enum": settings.all_classes}}
        properties = required | optional | {"teacher": _OPTIONAL_NAME}
        return {"title": title, "type": "object", "required": [*required], "properties": properties}

    example = build_variant("Example", {"task": _TASK}, id=_OPTIONAL_NAME, **_CONTENT)
    return {
        "anyOf": [
            build_variant("ByReference", {"event_ref": {"type": "string"}}),
            build_variant("ById", {"id": _TASK, "task": _TASK}),
            example | {"anyOf": _HAS_CONTENT},
            build_variant("Answer", {"request": {"type": "string"}}),
            {
                "title": "Skip",
                "type": "object",
                "required": ["request", "skip"],
                "properties": {"request": {"type": "string"}, "skip": {"const": True}},
            },
        ]
    }


def _build_operation(name: str, summary: str, body: Schema, response: Schema) -> Schema:
    return {
        "operationId": name,
        "summary": summary,
        "requestBody": {"required": True, "content": {"application/json": {"schema": body}}},
        "responses": {"200": response, **_describe_errors(*_ERROR_DESCRIPTIONS)},
    }


def _build_text_path(name: str, summary: str, **keywords: Any) -> Schema:
    response = {"description": summary, "content": {"text/plain": {"schema": {"type": "string"}}}}
    responses = {"200": response, **_describe_errors(401, 403, 503)}
    return {"get": {"operationId": name, "summary": summary, "responses": responses, **keywords}}


def _describe_errors(*statuses: int) -> Schema:
    return {
        str(status): _describe_json(_ERROR_DESCRIPTIONS[status], _refer_to("Error"))
        for status in statuses
    }


def _describe_json(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _allow_list(name: str, max_length: int) -> Schema:
    # Past `maxItems`, clients would expect 422 and not 413.
    item, description = _refer_to(name), f"At most {max_length} items."
    return {"oneOf": [item, {"type": "array", "items": item, "description": description}]}


def _refer_to(name: str) -> Schema:
    return {"$ref": _REFERENCE_TEMPLATE.format(name=name)}
