"""PagerDuty's Events API v2 on loopback, with the rules that its documentation states."""

from tests.helpers.web import Reply, WebServer

KEY, TEAM_KEY = "made0up0routing0key0for0everyone", "made0up0routing0key0for0one0team"


def _fault(request):
    if len(request.content) > 512_000:
        return "the event is too large"
    event = request.arguments
    if event.get("routing_key") not in (KEY, TEAM_KEY):
        return f"Invalid routing key {event.get('routing_key')}"
    if event.get("event_action") not in ("trigger", "acknowledge", "resolve"):
        return "'event_action' is invalid"
    if not 1 <= len(event.get("dedup_key", "")) <= 255:
        return "'dedup_key' is missing or too long"
    if event["event_action"] != "trigger":
        return None
    payload = event.get("payload", {})
    rules = {
        "summary": 1 <= len(payload.get("summary", "")) <= 1024,
        "source": payload.get("source"),
        "severity": payload.get("severity") in ("critical", "error", "warning", "info"),
        "custom_details": isinstance(payload.get("custom_details", {}), dict),
        "names": all(isinstance(payload.get(name, ""), str) for name in ("component", "group", "class")),
        "links": all(link.get("href") for link in event.get("links", ())),
    }
    return next((f"'{name}' is invalid" for name, holds in rules.items() if not holds), None)


class FakePagerDuty(WebServer):
    """`pages` has the latest trigger of each open alert, by routing key and `dedup_key`."""

    def __init__(self):
        super().__init__(self._respond)
        self.url, self.events, self.pages, self.is_down = f"{self.origin}/v2/enqueue", [], {}, False
        self.refuses = None  # an action

    def _respond(self, request):
        if self.is_down or (self.refuses and request.arguments.get("event_action") == self.refuses):
            return Reply(503)
        if (request.method, request.path) != ("POST", "/v2/enqueue"):
            return Reply(404)
        if fault := _fault(request):
            return Reply(400, {"status": "invalid event", "errors": [fault]})
        self.events.append(event := request.arguments)
        page = event["routing_key"], event["dedup_key"]
        if event["event_action"] == "trigger":
            self.pages[page] = event
        elif event["event_action"] == "resolve":
            self.pages.pop(page, None)
        return Reply(202, {"status": "success", "dedup_key": event["dedup_key"]})

    @property
    def actions(self):
        return [event["event_action"] for event in self.events]
