// Conveniences only: every page works without this file.
"use strict";

const all = (selector) => document.querySelectorAll(selector);

document.addEventListener("submit", (event) => {
  const { confirm: question, busy } = event.target.dataset;
  if (question && !confirm(question)) event.preventDefault();
  else if (busy) Object.assign(event.submitter, { textContent: busy, disabled: true });
});

// Leaves empty filters out of the URL, and the unseen characters that pasted text brings along.
for (const form of all("form[role=search]")) {
  form.addEventListener("formdata", ({ formData }) => {
    for (const { name, value } of form.querySelectorAll("input:not([type]), [type=search]")) {
      formData.set(name, value.replace(/^[\s\u200b\u2060]+|[\s\u200b\u2060]+$/g, ""));
    }
    for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  });
}

for (const button of all("[data-copy]")) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const source = button.previousElementSibling;
    getSelection().selectAllChildren(source);
    try {
      await navigator.clipboard.writeText(source.textContent);
      button.textContent = "Copied";
    } catch {
      // Plain http has no clipboard API.
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

for (const note of all("[data-unsaved]")) {
  note.closest("form").addEventListener("input", () => (note.hidden = false));
}

document.addEventListener("click", ({ target }) => {
  for (const menu of all(".menu[open]")) menu.open = menu.contains(target);
});
document.addEventListener("keydown", ({ key, target }) => {
  const menu = key === "Escape" && target.closest(".menu");
  if (!menu) return;
  menu.open = false;
  menu.querySelector("summary").focus();
});

for (const details of all("[data-fold-on-phone]")) details.open = !matchMedia("(max-width: 720px)").matches;

function addLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    time.title += `\n${new Date(time.dateTime).toLocaleString(undefined, { timeZoneName: "short" })}`;
  }
}
addLocalTimes(document);

// Back may bring a page out of the browser's memory, with edits that were never saved and forms already sent.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

// A reload or Back must neither repeat a notice nor send a form again. This makes them plain requests for the page.
const address = new URL(location.href);
const notices = ["done", "repeated"].filter((name) => address.searchParams.has(name));
if (notices.length || "answersForm" in document.body.dataset) {
  for (const name of notices) address.searchParams.delete(name);
  history.replaceState(null, "", address);
}
