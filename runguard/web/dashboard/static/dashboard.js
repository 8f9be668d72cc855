// Conveniences only: every page works without this file.
"use strict";

const all = (selector) => document.querySelectorAll(selector);

document.addEventListener("submit", (event) => {
  const { confirm: question, busy } = event.target.dataset;
  if (question && !confirm(question)) event.preventDefault();
  else if (busy) Object.assign(event.submitter, { textContent: busy, disabled: true });
});

// Leaves empty filters out of the URL.
for (const form of all("form[role=search]")) {
  form.addEventListener("formdata", ({ formData }) => {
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

for (const menu of all(".menu")) {
  document.addEventListener("click", (event) => menu.contains(event.target) || (menu.open = false));
  menu.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    menu.open = false;
    menu.querySelector("summary").focus();
  });
}

for (const details of all("[data-fold-on-phone]")) details.open = !matchMedia("(max-width: 720px)").matches;

for (const time of all("time")) {
  time.title += `\n${new Date(time.dateTime).toLocaleString(undefined, { timeZoneName: "short" })}`;
}

// A reload must neither repeat a notice nor make a second key.
const address = new URL(location.href);
if (address.searchParams.has("done") || document.querySelector("[data-shown-once]")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
}
