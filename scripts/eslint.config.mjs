// For the script of the trace's page, whose files are checked as one. `test.sh` copies this to where ESLint is installed.
import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    languageOptions: { sourceType: "script", globals: globals.browser },
    rules: { eqeqeq: "error", "prefer-const": "error", "one-var": ["error", "never"] },
  },
];
