import { byId, call, element, poll, showingErrors } from "./shared.js";

const CONVERSATION = "/api/conversations/main";
let isWaiting = false; // for a reviewer
let changes = 0; // so that a slow refresh cannot overwrite what came after it

function addMessage(role, text) {
  const message = byId("messages").appendChild(element("p", text, role));
  message.scrollIntoView();
  return message;
}

async function refresh() {
  const change = ++changes;
  const { messages, waiting } = await (await call("GET", CONVERSATION)).json();
  if (change !== changes) return;
  isWaiting = waiting.length > 0;
  byId("status").textContent = isWaiting ? "Waiting for a reviewer." : "";
  const shown = [...byId("messages").children].map((message) => message.textContent);
  if (JSON.stringify(shown) === JSON.stringify(messages.map(({ text }) => text))) return;
  byId("messages").replaceChildren();
  for (const { role, text } of messages) addMessage(role, text);
}

// EventSource cannot send a POST, so this reads the server-sent events from the response.
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (unread + chunk.value).split("\n");
    unread = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
  }
}

async function send(text) {
  changes++;
  const response = await call("POST", `${CONVERSATION}/messages`, { text });
  byId("text").value = "";
  addMessage("human", text);
  const reply = addMessage("ai", "");
  for await (const event of eventsOf(response)) {
    if (event.type === "text") reply.textContent += event.text;
    if (event.type === "tool_started") byId("status").textContent = `Running ${event.name}...`;
    if (event.type === "tool_finished") byId("status").textContent = "";
    if (event.type === "error") byId("error").textContent = event.text;
    reply.scrollIntoView();
  }
  await refresh();
}

async function deleteConversation() {
  await call("DELETE", CONVERSATION);
  await refresh();
}

async function oneAtATime(action) {
  const controls = ["send", "delete", "user"].map(byId);
  for (const control of controls) control.disabled = true;
  await showingErrors(action);
  for (const control of controls) control.disabled = false;
}

byId("form").onsubmit = (event) => {
  event.preventDefault();
  oneAtATime(() => send(byId("text").value));
};
byId("delete").onclick = () => {
  if (confirm("Delete this conversation and its open requests?")) oneAtATime(deleteConversation);
};
byId("user").onchange = () => oneAtATime(refresh);
poll(refresh, () => isWaiting && !byId("send").disabled);
