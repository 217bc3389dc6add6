export async function call(path, signal, method = "GET") {
  const response = await fetch(path, { method, signal });
  if (!response.ok) {
    const body = await response.json().catch(() => ({}));
    throw new Error(body.message ?? `${response.status} ${response.statusText}`);
  }
  return response;
}

export const get = async (path, signal) => (await call(path, signal)).json();
export const taskPath = (id) => `/v1/tasks/${encodeURIComponent(id)}`;

const troubles = new Map();

// tell shows the error of one part of the page, or with none takes it away.
export function tell(part, error) {
  if (error) troubles.set(part, error instanceof TypeError ? "stint serve does not answer. Is it still running?" : error.message);
  else troubles.delete(part);
  const banner = document.getElementById("trouble");
  banner.textContent = [...new Set(troubles.values())].join(" ");
  banner.hidden = troubles.size === 0;
}

// poll calls read until that returns true or the page is left. A hidden tab asks nothing, since a cloud bills each request.
export async function poll(signal, pause, read) {
  signal.addEventListener("abort", () => tell(read));
  while (!signal.aborted) {
    try {
      const done = await read();
      tell(read);
      if (done) return;
    } catch (error) {
      if (!signal.aborted) tell(read, error);
    }
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}
