// Elements are made one by one and never parsed from text, so the page can forbid innerHTML outright.
export default { compilerOptions: { runes: true, fragments: "tree" } };
