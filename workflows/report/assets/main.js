// Shows the view that the address names: #leaderboard, #training or #items/<run>/<item>.

async function chosenView(index, name, run, item) {
  if (name === "training") {
    const view = await trainingView(index);
    return () => view;
  }
  if (!index.scorings.length) return () => gap("Nothing has been scored yet. See Training.");
  if (name === "items") return itemsView(index, run, item && decodeURIComponent(item));
  return () => leaderboardView(index);
}

async function show() {
  const main = document.querySelector("main");
  const address = location.hash;
  const [wanted, run, item] = address.slice(1).split("/");
  const name = ["items", "training"].includes(wanted) ? wanted : "leaderboard";
  main.setAttribute("aria-busy", true);
  try {
    const draw = await chosenView(await load("index"), name, run, item);
    if (location.hash !== address) return;
    replace(main, draw());
  } catch (error) {
    replace(main, gap(`This view could not be drawn (${error}). It needs a browser from 2024 or later.`));
    console.error(error);
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.hash === `#${name}`);
  }
  main.setAttribute("aria-busy", false);
}

addEventListener("hashchange", show);
show();
