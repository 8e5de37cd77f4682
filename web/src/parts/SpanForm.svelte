<script lang="ts">
  import { place } from "../lib/place.svelte";
  import { local, type Span } from "../lib/time";
  import { duration } from "../lib/words";

  const { span, verb, choose }: { span: Span; verb: string; choose: (span: Span) => void } = $props();
  /** What has been typed stays as it is, and is read in whichever zone is chosen by then. */
  let typed = $state<{ start?: string; end?: string }>({});
  let wrong = $state("");
  const text = (edge: keyof Span): string => typed[edge] ?? local(span[edge], place.zone);

  function mistake(chosen: Span | undefined): string {
    const { longest } = place.ranges;
    if (!chosen) return "It must end after it starts.";
    if (chosen.start >= place.now()) return "That time has not come yet.";
    return chosen.end - chosen.start > longest ? `This page shows at most ${duration(longest)}.` : "";
  }

  function submit(event: SubmitEvent): void {
    event.preventDefault();
    const chosen = place.parse(`${text("start")}..${text("end")}`);
    wrong = mistake(chosen);
    if (chosen && !wrong) choose(chosen);
  }
</script>

{#snippet field(edge: keyof Span)}
  <input
    name={edge}
    type="datetime-local"
    step="1"
    required
    bind:value={() => text(edge), (value) => (typed[edge] = value)}
  />
{/snippet}

<form class="row" onsubmit={submit}>
  <label>From {@render field("start")}</label>
  <label>to {@render field("end")}</label>
  <button>{verb}</button>
  {#if wrong}<span class="critical" role="alert">{wrong}</span>{/if}
</form>
