<!-- Acknowledge and Resolve. Neither button moves or goes, so a second tap finds the same one. -->
<script lang="ts">
  import { untrack } from "svelte";
  import { answer, api, type Api } from "../lib/api";
  import { Change } from "../lib/change.svelte";

  const { finding, changed }: { finding: Api["Finding"]; changed: () => void } = $props();
  const change = new Change();
  const isLive = $derived(finding.state === "open" || finding.state === "acknowledged");
  const wasLive = untrack(() => isLive);
  let isAsking = $state(false);

  function turn(step: "acknowledge" | "resolve"): void {
    isAsking = false;
    const body = { id: finding.id, by: "dashboard" };
    void change.make(() => answer(api.POST(`/api/v1/finding/${step}`, { body })), changed);
  }
</script>

{#if wasLive}
  <p class="row steps">
    <button disabled={change.busy || finding.state !== "open"} onclick={() => turn("acknowledge")}>Acknowledge</button>
    <button disabled={change.busy || !isLive} aria-expanded={isAsking} onclick={() => (isAsking = true)}>
      Resolve
    </button>
  </p>
  {#if isAsking && isLive}
    <div class="card" role="group" aria-label="Confirm">
      <p>Resolve {finding.id}, here and in PagerDuty? If the problem lasts, a new finding opens and can page again.</p>
      <p class="row">
        <button onclick={() => (isAsking = false)}>Keep it open</button>
        <button onclick={() => turn("resolve")}>Yes, resolve it</button>
      </p>
    </div>
  {/if}
  {#if change.failure}<p class="critical" role="alert">{change.failure}</p>{/if}
{/if}

<style>
  .steps {
    margin-top: 12px;
  }
  button {
    min-height: 40px;
    touch-action: manipulation;
  }
</style>
