import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { languageOptions: { globals: globals["shared-node-browser"] } },
  { files: ["page.js", "peer-page.js"], languageOptions: { globals: { ...globals.browser, PouchDB: "readonly" } } },
];
