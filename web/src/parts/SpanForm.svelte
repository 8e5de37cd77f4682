<script lang="ts">
  import { place } from "../lib/place.svelte";
  import { local, type Span } from "../lib/time";

  const { span, verb, choose }: { span: Span; verb: string; choose: (span: Span) => void } = $props();
  let wrong = $state(false);

  function submit(event: SubmitEvent & { currentTarget: HTMLFormElement }): void {
    event.preventDefault();
    const chosen = place.parse([...new FormData(event.currentTarget).values()].join(".."));
    wrong = !chosen;
    if (chosen) choose(chosen);
  }
</script>

<form class="row" onsubmit={submit}>
  <label>
    From <input name="start" type="datetime-local" step="1" required value={local(span.start, place.zone)} />
  </label>
  <label>to <input name="end" type="datetime-local" step="1" required value={local(span.end, place.zone)} /></label>
  <button>{verb}</button>
  {#if wrong}<span class="critical" role="alert">It must end after it starts.</span>{/if}
</form>
