// Runs in the browser, and posts its outcome to the site that served it.

import { replicateBothWays } from "./scenario.js";

const url = await (await fetch("/database")).text();
const outcome = await replicateBothWays(PouchDB, url).then(
  (checked) => ({ checked }),
  (/** @type {Error} */ error) => ({ error: error.message }),
);
await fetch("/outcome", { method: "POST", body: JSON.stringify(outcome) });
