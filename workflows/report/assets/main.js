// Shows the view that the address names.

async function chosenView(index, name) {
  if (name === "training") return trainingView(index);
  if (!index.scorings.length) return () => gap("Nothing has been scored yet. See Training.");
  if (name === "items" || name === "compare") return itemsView(index, name === "compare");
  const draw = await leaderboardView(index);
  return () => [name !== "leaderboard" && gap("This report has no such page. Here is the leaderboard."), draw()];
}

async function show(event) {
  const main = document.querySelector("main");
  const [wanted, name] = [location.hash, address.view];
  main.setAttribute("aria-busy", true);
  try {
    const draw = await chosenView(await load("index"), name);
    if (location.hash !== wanted) return;
    replace(main, draw());
  } catch (error) {
    replace(main, gap(`This view could not be drawn (${error}). It needs a browser from 2024 or later.`));
    console.error(error);
  }
  for (const link of document.querySelectorAll("nav a")) link.setAttribute("aria-current", link.dataset.view === name);
  address.renewLinks();
  // The link that was followed is gone, so the keyboard goes on from the new view.
  if (event && [document.body, main].includes(document.activeElement)) {
    (main.querySelector(".rows") ?? main).focus({ preventScroll: true });
  }
  main.setAttribute("aria-busy", false);
}

addEventListener("hashchange", show);
show();
