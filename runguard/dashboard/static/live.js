// The parts of a page that ask the server again by themselves. Every page works without this file.
"use strict";

const HOLD_MS = 8000;
const OUTAGE = "a store is unavailable";

const hasOutage = () => all(".outage").length > 0;

async function fetchPage(url, options) {
  const response = await fetch(url, { signal: AbortSignal.timeout(10_000), ...options });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (page.querySelector("[data-sign-in]")) {
    throw Object.assign(new Error("you are signed out"), { canRenew: response.headers.has("Refresh") });
  }
  if (page.getElementById("outage")) takeContent(document.getElementById("outage"), page);
  if (!response.ok) throw new Error(hasOutage() ? OUTAGE : `the server answered ${response.status}`);
  return page;
}

const reason = (error) => (error.name === "Error" ? error.message : "the server is not answering");

// A form's id is new on every load, and is no reason to replace it.
const content = (element) => element.innerHTML.replace(/name="form_id" value="[^"]*"/g, "");

function takeContent(element, page) {
  const fresh = page.getElementById(element.id);
  if (!fresh || content(fresh) === content(element)) return;
  element.replaceChildren(...fresh.cloneNode(true).childNodes);
  addLocalTimes(element);
}

function holdsWork(element) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(element, true);
  return isSelected || element.contains(document.activeElement) || element.querySelector("details[open]");
}

// A row that moved under the pointer would have the wrong run stopped, so a list in use only updates its cells.
function refresh(page, wasJustTouched) {
  const regions = [...all("[data-live]")];
  const isAimedAt = matchMedia("(hover: hover)").matches && all("[data-live] :is(button, summary):hover").length;
  const isInUse = wasJustTouched || isAimedAt || regions.some(holdsWork);
  const parts = isInUse ? [...all("[data-cell]")].filter((cell) => !holdsWork(cell)) : regions;
  for (const part of parts) takeContent(part, page);
  return isInUse;
}

for (const status of all("[data-refresh]")) {
  const note = status.querySelector("span");
  const toggle = status.querySelector("button");
  let isPaused = false;
  let isPressed = false;
  let touchedAt = 0;
  let hasTyped = false;
  let isRenewing = false;
  const show = (state, text) => {
    status.dataset.state = state;
    note.textContent = text;
  };
  const poll = async () => {
    try {
      if (isPaused || document.hidden) return;
      const page = await fetchPage(location.href);
      if (isPaused || isPressed) return;
      const isHeld = refresh(page, Date.now() - touchedAt < HOLD_MS);
      document.body.classList.remove("stale");
      if (hasOutage()) show("failed", `Out of date: ${OUTAGE}`);
      else show("on", isHeld ? "Updating, with rows held in place" : "Updating");
    } catch (error) {
      // Only a whole page can go to the identity provider and back.
      if (error.canRenew && !hasTyped && !isRenewing) {
        isRenewing = true;
        location.reload();
      }
      document.body.classList.add("stale");
      show("failed", `Out of date: ${reason(error)}`);
    } finally {
      setTimeout(poll, status.dataset.refresh * 1000);
    }
  };
  addEventListener("input", () => (hasTyped = true));
  for (const kind of ["pointermove", "pointerdown"]) {
    addEventListener(kind, ({ target }) => (touchedAt = target.closest?.("[data-live]") ? Date.now() : 0));
  }
  addEventListener("pointerdown", ({ button }) => (isPressed = button === 0));
  for (const end of ["pointerup", "pointercancel", "blur"]) addEventListener(end, () => (isPressed = false));
  toggle.addEventListener("click", () => {
    isPaused = !isPaused;
    toggle.textContent = isPaused ? "Update again" : "Pause updates";
    show(isPaused ? "off" : "on", isPaused ? "Not updating" : "Updating");
  });
  status.hidden = false;
  setTimeout(poll, status.dataset.refresh * 1000);
}

for (const button of all("[data-preview-button]")) {
  const { form } = button;
  let timer, latest;
  const preview = async () => {
    const request = (latest = fetchPage(button.formAction, {
      method: "POST",
      body: new URLSearchParams(new FormData(form)),
    }));
    const page = await request.catch((error) => error);
    if (request !== latest) return;
    const hasFailed = page instanceof Error;
    form.dataset.previewIs = hasFailed ? "missing" : "current";
    button.hidden = !hasFailed;
    if (hasFailed) form.querySelector("#verdict").textContent = `No preview: ${reason(page)}.`;
    else for (const region of all("[data-preview]")) takeContent(region, page);
  };
  button.hidden = true;
  form.addEventListener("input", () => {
    latest = null; // an answer that is on its way is about other values
    if (form.dataset.previewIs !== "missing") form.dataset.previewIs = "outdated";
    clearTimeout(timer);
    timer = setTimeout(preview, 300);
  });
}
