// The parts of a page that ask the server again by themselves. Every page works without this file.
"use strict";

async function fetchPage(url, options) {
  const response = await fetch(url, { signal: AbortSignal.timeout(20_000), ...options });
  if (new URL(response.url).pathname === "/sign-in") throw new Error("you are signed out");
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

const reason = (error) => (error.name === "Error" ? error.message : "the server is not answering");

function takeContent(element, page) {
  const fresh = page.getElementById(element.id);
  if (!fresh || fresh.innerHTML === element.innerHTML) return;
  element.replaceChildren(...fresh.childNodes);
  addLocalTimes(element);
}

function holdsWork(element) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(element, true);
  return isSelected || element.contains(document.activeElement) || element.querySelector("details[open]");
}

// A row that moved under the pointer would have the wrong run stopped, so a list in use only updates its cells.
function refresh(region, page) {
  const isPointedAt = matchMedia("(hover: hover)").matches && region.matches(":hover");
  if (!isPointedAt && !holdsWork(region)) {
    takeContent(region, page);
    return false;
  }
  for (const cell of region.querySelectorAll("[data-cell]")) if (!holdsWork(cell)) takeContent(cell, page);
  return true;
}

for (const status of all("[data-refresh]")) {
  const note = status.querySelector("span");
  const toggle = status.querySelector("button");
  let isPaused = false;
  let isPressed = false;
  const show = (state, text) => {
    status.dataset.state = state;
    note.textContent = text;
  };
  const poll = async () => {
    try {
      if (isPaused || document.hidden) return;
      const page = await fetchPage(location.href);
      if (isPaused || isPressed) return;
      const held = [...all("[data-live]")].filter((region) => refresh(region, page));
      show("on", held.length ? "Live, rows held in place" : "Live");
    } catch (error) {
      show("failed", `Out of date: ${reason(error)}`);
    } finally {
      setTimeout(poll, status.dataset.refresh * 1000);
    }
  };
  addEventListener("pointerdown", ({ button }) => (isPressed = button === 0));
  for (const end of ["pointerup", "pointercancel", "blur"]) addEventListener(end, () => (isPressed = false));
  toggle.addEventListener("click", () => {
    isPaused = !isPaused;
    toggle.textContent = isPaused ? "Continue" : "Pause";
    show(isPaused ? "off" : "on", isPaused ? "Paused" : "Live");
  });
  status.hidden = false;
  setTimeout(poll, status.dataset.refresh * 1000);
}

for (const button of all("[data-preview-button]")) {
  const { form } = button;
  let timer, latest;
  const preview = async () => {
    const request = (latest = fetchPage(button.dataset.previewButton, {
      method: "POST",
      body: new URLSearchParams(new FormData(form)),
    }));
    const page = await request.catch((error) => error);
    if (request !== latest) return;
    if (page instanceof Error) form.querySelector("#verdict").textContent = `No preview: ${reason(page)}.`;
    else for (const region of all("[data-preview]")) takeContent(region, page);
  };
  button.hidden = true;
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(preview, 300);
  });
}
