// Keeps a page current by fetching it again. Only what changed is replaced, so that focus,
// selected text and a click in progress survive.

function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  const sameOutline =
    shown.cloneNode(false).isEqualNode(fresh.cloneNode(false)) &&
    shown.childNodes.length === fresh.childNodes.length;
  if (!sameOutline) return shown.replaceWith(fresh);
  const children = [...fresh.childNodes];
  [...shown.childNodes].forEach((child, index) => update(child, children[index]));
}

async function refresh() {
  if (!document.querySelector("main[data-live]")) return;
  if (!document.hidden) {
    const notice = document.getElementById("offline");
    try {
      const options = { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(10000) };
      const response = await fetch(location.href, options);
      if (response.status >= 500) throw new Error(response.statusText);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      update(document.querySelector("main"), page.querySelector("main"));
      notice.hidden = true;
    } catch {
      notice.hidden = false;
    }
  }
  setTimeout(refresh, 1000);
}

setTimeout(refresh, 500);
