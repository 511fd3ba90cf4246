// CommonJS, since only that finds packages by NODE_PATH.
const globals = require("globals");

module.exports = [
  { ignores: ["target/"] },
  require("@eslint/js").configs.recommended,
  { files: ["crates/server/**", "tests/it/chat/**"], languageOptions: { globals: globals.browser } },
  { files: ["crates/gateway/**", "tests/**", "benches/**", ".ci/**"], languageOptions: { globals: globals.node } },
];
