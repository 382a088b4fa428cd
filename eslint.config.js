// ESLint's recommended rules, for all JavaScript but the files in server/console/unchecked.txt.

import { readFileSync } from "node:fs";

import js from "@eslint/js";
import globals from "globals";

const unchecked = readFileSync(new URL("server/console/unchecked.txt", import.meta.url), "utf8").split("\n").filter((line) => line.endsWith(".js"));

export default [
  { ignores: ["target/", "dist/", ...unchecked] },
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "prefer-const": "error" } },
  { files: ["server/console/**"], languageOptions: { globals: globals.browser } },
  { ignores: ["server/console/**"], languageOptions: { globals: globals.node } },
];
