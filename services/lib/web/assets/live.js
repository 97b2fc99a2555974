// Keeps the parts of a page that are marked data-live up to date. A part that is in use is left alone.

const INTERVAL_MS = 3000;
const parts = (page) => [...page.querySelectorAll("[data-live]")];

function isInUse(part) {
  const focused = document.activeElement;
  const selection = getSelection();
  return (
    (part.contains(focused) && !focused.matches("a")) ||
    part.querySelector("details[open]") ||
    (!selection.isCollapsed && part.contains(selection.anchorNode))
  );
}

function replace(part, fresh) {
  const link = part.contains(document.activeElement) && document.activeElement.getAttribute("href");
  const offsets = [...part.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
  part.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((table, place) => (table.scrollLeft = offsets[place] ?? 0));
  [...fresh.querySelectorAll("a")].find((other) => other.getAttribute("href") === link)?.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href);
  if (response.redirected) location.assign(response.url);
  if (!response.ok) throw new Error(response.statusText);
  const fresh = parts(new DOMParser().parseFromString(await response.text(), "text/html"));
  for (const part of parts(document)) {
    const next = fresh.find((other) => other.dataset.live === part.dataset.live);
    if (next && !next.isEqualNode(part) && !isInUse(part)) replace(part, next);
  }
}

async function keepUp() {
  while (parts(document).length > 0) {
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
    if (!document.hidden) document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  }
}

keepUp();
