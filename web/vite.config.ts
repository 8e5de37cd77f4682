import { gzipSync } from "node:zlib";
import { svelte } from "@sveltejs/vite-plugin-svelte";
import { defineConfig, type Plugin } from "vite";

/** The server embeds both forms, so that it compresses nothing itself. */
const gzipped: Plugin = {
  name: "gzipped",
  enforce: "post",
  generateBundle(_, bundle) {
    for (const file of Object.values(bundle)) {
      const source = gzipSync(file.type === "chunk" ? file.code : file.source, { level: 9 });
      this.emitFile({ type: "asset", fileName: `${file.fileName}.gz`, source });
    }
  },
};

export default defineConfig({
  plugins: [svelte(), gzipped],
  build: {
    target: "es2022",
    modulePreload: false,
    rollupOptions: { output: { entryFileNames: "assets/app.js", assetFileNames: "assets/app[extname]" } },
  },
  server: { proxy: { "/api": process.env.RECONCILE_SERVER ?? "http://127.0.0.1:8470" } },
});
