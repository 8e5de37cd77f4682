<!-- A page's heading, with the ways to take its answer elsewhere. -->
<script lang="ts">
  import { place } from "../lib/place.svelte";
  import { lengthOf, local, spanText, zoneName, type Span } from "../lib/time";
  import { csv, plain, type Sheet } from "../lib/words";

  interface Props {
    title: string;
    /** A page of several answers has a command for each. */
    command?: string | (string | false | undefined)[];
    /** The time that the figures are of, unless they are simply the latest. */
    span?: Span;
    text?: string;
    sheet?: () => Sheet | Promise<Sheet>;
  }
  const { title, command, span, text, sheet }: Props = $props();
  const lines = $derived([command].flat().filter(Boolean).join("\n"));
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

  /** One that shows the same time when it is opened later. */
  function address(): string {
    const isMoving = !place.query.span && (!place.range || lengthOf(place.range));
    return span && isMoving ? location.origin + place.with({ range: spanText(span) }) : location.href;
  }

  /** "reconcile-hosts-2026-12-15T020000-to-2026-12-15T040000-CST.csv". */
  function fileName(): string {
    const end = span?.end ?? place.now();
    const times = (span ? [span.start, end] : [end]).map((at) => local(at, place.zone)).join("-to-");
    const name = title.toLowerCase().replace(/[^a-z0-9]+/g, "-");
    return `reconcile-${name}-${times}-${zoneName(end, place.zone)}.csv`.replaceAll(":", "");
  }

  async function save(rows: () => Sheet | Promise<Sheet>): Promise<void> {
    try {
      const link = document.createElement("a");
      link.download = fileName();
      link.href = URL.createObjectURL(new Blob([csv(await rows())], { type: "text/csv" }));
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
    {#if lines}<button title={lines} onclick={() => copy(lines)}>Copy as command</button>{/if}
    {#if text}<button onclick={() => copy(`${text}\n${address()}\n`)}>Copy as text</button>{/if}
    {#if sheet}<button onclick={() => save(sheet)}>CSV</button>{/if}
  </div>
</div>
{#if uncopied}<pre>{uncopied}</pre>{/if}

<style>
  span:empty {
    position: absolute;
  }
</style>
