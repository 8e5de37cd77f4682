<!-- A page's heading, with the ways to take its answer elsewhere. -->
<script lang="ts">
  import { csv, plain, type Sheet } from "../lib/words";

  interface Props {
    title: string;
    command?: string;
    text?: string;
    sheet?: () => Sheet | Promise<Sheet>;
  }
  const { title, command, text, sheet }: Props = $props();
  let said = $state("");
  /** Shown for copying by hand, where the browser keeps the clipboard from the page. */
  let uncopied = $state("");

  async function copy(content: string): Promise<void> {
    try {
      await navigator.clipboard.writeText(content);
      [said, uncopied] = ["Copied.", ""];
      setTimeout(() => (said = ""), 2000);
    } catch {
      [said, uncopied] = ["Copy it from below.", content];
    }
  }

  async function save(rows: () => Sheet | Promise<Sheet>): Promise<void> {
    try {
      const link = document.createElement("a");
      link.href = URL.createObjectURL(new Blob([csv(await rows())], { type: "text/csv" }));
      link.download = `reconcile-${title.toLowerCase().replace(/[^a-z0-9]+/g, "-")}.csv`;
      link.click();
      setTimeout(() => URL.revokeObjectURL(link.href), 60000);
    } catch (error) {
      said = `No CSV: ${error instanceof Error ? error.message : String(error)}`;
    }
  }
</script>

<div class="row spread">
  <h1>{plain(title)}</h1>
  <div class="row">
    <span class="faint" role="status">{said}</span>
    {#if command}<button title={command} onclick={() => copy(command)}>Copy as command</button>{/if}
    {#if text}<button onclick={() => copy(`${text}\n${location.href}\n`)}>Copy as text</button>{/if}
    {#if sheet}<button onclick={() => save(sheet)}>CSV</button>{/if}
  </div>
</div>
{#if uncopied}<pre>{uncopied}</pre>{/if}

<style>
  span:empty {
    position: absolute;
  }
</style>
