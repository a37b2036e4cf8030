export const byId = (id) => document.getElementById(id);

// Text reaches the page only through textContent, so no message can become markup.
export function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

export async function call(method, path, body) {
  const response = await fetch(path, {
    method,
    // The demonstration's sign-in reads X-Demo-User. A session cookie would need no header.
    headers: { "Content-Type": "application/json", "X-Demo-User": byId("user").value },
    body: JSON.stringify(body),
  });
  if (response.ok) return response;
  if (response.status === 413) throw new Error("That message is too long.");
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? "Something went wrong. Please try again.");
}

export async function showingErrors(action) {
  byId("error").textContent = "";
  try {
    await action();
  } catch (error) {
    byId("error").textContent = error.message;
  }
}

// Calls `refresh` now, and then every two seconds while `isWanted`. A poll that fails is repeated.
export async function poll(refresh, isWanted = () => true) {
  await showingErrors(refresh);
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 2000));
    if (isWanted()) await refresh().catch(console.error);
  }
}
