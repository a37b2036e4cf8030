import { byId, call, element, poll, showingErrors } from "./shared.js";

let shown; // the list as it was last drawn

function button(label, request, verdict, className) {
  const control = element("button", label, className);
  control.onclick = async () => {
    control.disabled = true;
    await showingErrors(async () => {
      const body = { thread_id: request.thread_id, ...verdict };
      await call("POST", `/api/approvals/${request.id}`, body).finally(refresh);
    });
    control.disabled = false;
  };
  return control;
}

function card(request) {
  const article = element("article", "");
  const facts = element("dl", "");
  const asked = new Date(request.created_at).toLocaleString();
  for (const [name, value] of Object.entries({ ...request.args, asked })) {
    const text = typeof value === "string" ? value : JSON.stringify(value);
    facts.append(element("dt", name), element("dd", text));
  }
  article.append(element("h2", request.name), facts);
  if (request.decision) {
    const verdict = { type: request.decision.type, retry: true };
    article.append(
      element("p", `The decision was to ${verdict.type} it, but that has not finished.`),
      button("Try again", request, verdict),
    );
  } else {
    article.append(
      button("Approve", request, { type: "approve" }, "primary"),
      button("Reject", request, { type: "reject" }),
    );
  }
  return article;
}

async function refresh() {
  const listed = await (await call("GET", "/api/approvals")).text();
  if (listed === shown) return;
  shown = listed;
  const requests = JSON.parse(listed);
  byId("status").textContent = requests.length ? "" : "Nothing is waiting.";
  byId("requests").replaceChildren(...requests.map(card));
}

poll(refresh);
