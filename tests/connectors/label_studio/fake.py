"""A fake of the part of Label Studio 1.23.2 that the bridge uses, with recorded responses.

`python -m tests.connectors.label_studio.real` runs the same tests against the real server.
"""

import json
import operator
import re
from datetime import UTC, datetime
from itertools import count

TOKEN = "legacy0123456789"
_PERSONAL_TOKEN = "personal.access.token"
_ACCESS_TOKEN = "short.lived.token"


def _get_timestamp():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _build_error(status, detail, **fields):
    return status, {"status_code": status, "version": "1.23.2", "detail": detail, **fields}


class FakeLabelStudio:
    def __init__(self):
        self.projects, self.tasks, self.ids = {}, {}, count(1)

    def __call__(self, method, url, authorization, body):
        body = json.loads(body) if body else {}
        if url.path == "/api/token/refresh/":
            is_valid = body["refresh"] == _PERSONAL_TOKEN
            return (
                (200, {"access": _ACCESS_TOKEN})
                if is_valid
                else _build_error(401, "Token is invalid")
            )
        if authorization not in (f"Token {TOKEN}", f"Bearer {_ACCESS_TOKEN}"):
            return _build_error(401, "Invalid token.")
        name = "_".join([method.lower(), *re.sub(r"\d+", "one", url.path).split("/")[2:]])
        ids = map(int, re.findall(r"\d+", url.path))
        try:
            return getattr(self, name.rstrip("_"))(body or dict(url.params), *ids)
        except KeyError:
            return _build_error(404, "No Project matches the given query.")

    def post_token(self, _):
        return 201, {"token": _PERSONAL_TOKEN}

    def get_projects(self, query):
        matches = [
            p for p in self.projects.values() if query["title"].lower() in p["title"].lower()
        ]
        return 200, {
            "count": len(matches),
            "next": None,
            "previous": None,
            "results": matches[::-1],
        }

    def post_projects(self, fields):
        project = {"id": next(self.ids), "expert_instruction": "", **fields}
        self.projects[project["id"]] = project
        return 201, project

    def get_projects_one(self, _, project):
        return 200, self.projects[project]

    def patch_projects_one(self, fields, project):
        self.projects[project] |= fields
        return 200, self.projects[project]

    def post_projects_one_import(self, tasks, project):
        for key in re.findall(r'value="\$(\w+)"', self.projects[project]["label_config"]):
            if any(key not in task["data"] for task in tasks):
                message = f'Error at item 0: "{key}" key is expected in task data :: {tasks[0]}'
                errors = {"non_field_errors": [message]}
                return _build_error(400, "Validation error", validation_errors=errors)
        for task in tasks:
            fields = {"id": next(self.ids), "project": project, "updated_at": _get_timestamp()}
            self.tasks[fields["id"]] = task | fields | {"meta": {}, "annotations": []}
        return 201, {"task_count": len(tasks), "annotation_count": 0, "prediction_count": 0}

    def get_tasks(self, query):
        project = self.projects[int(query["project"])]["id"]
        matches = [task for task in self.tasks.values() if task["project"] == project]
        for item in json.loads(query["query"])["filters"]["items"] if "query" in query else ():
            compare = {"greater": operator.gt}[item["operator"]]
            field = item["filter"].removeprefix("filter:tasks:")
            matches = [task for task in matches if compare(task[field], item["value"])]
        return 200, {"total": len(matches), "tasks": matches[: int(query["page_size"])]}

    def patch_tasks_one(self, fields, task):
        self.tasks[task] |= fields | {"updated_at": _get_timestamp()}
        return 200, self.tasks[task]

    def delete_tasks_one(self, _, task):
        del self.tasks[task]
        return 204, None

    def post_tasks_one_annotations(self, fields, task):
        defaults = {"id": next(self.ids), "completed_by": 1, "was_cancelled": False}
        self.tasks[task]["annotations"].append(defaults | fields)
        return 201, self.patch_annotations_one({}, defaults["id"])[1]

    def patch_annotations_one(self, fields, annotation_id):
        task, annotation = self._find_annotation(annotation_id)
        annotation |= fields
        task["updated_at"] = annotation["updated_at"] = _get_timestamp()
        return 200, annotation

    def delete_annotations_one(self, _, annotation_id):
        task, annotation = self._find_annotation(annotation_id)
        task["annotations"].remove(annotation)
        task["updated_at"] = _get_timestamp()
        return 204, None

    def _find_annotation(self, annotation_id):
        tasks = self.tasks.values()
        return {x["id"]: (task, x) for task in tasks for x in task["annotations"]}[annotation_id]
