const {recommended} = require("@eslint/js").configs;

module.exports = [{
  languageOptions: {ecmaVersion: 2022, sourceType: "script"},
  rules: {
    ...recommended.rules,
    // The scripts share their top-level names, and the type checker follows those across files.
    "no-undef": "off",
    "no-unused-vars": ["error", {vars: "local"}],
    "eqeqeq": "error",
    "no-eval": "error",
    "no-restricted-properties": ["error", ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map(
      (property) => ({property, message: "Names from a recording must stay text."}))],
    "no-var": "error",
    // Formatting.
    "comma-dangle": ["error", "always-multiline"],
    "indent": ["error", 2],
    "max-len": ["error", 120],
    "quotes": ["error", "double"],
    "semi": "error",
  },
}];
