<!-- How pages, webhooks and mail are faring, as terms of a definition list. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { ago } from "../lib/shell.svelte";
  import { spaced } from "../lib/words";
  import Badge from "./Badge.svelte";

  const { status }: { status: Api["Status"] } = $props();
</script>

{#if !status.pages}
  <dt>Paging</dt>
  <dd>
    Findings only say that they would have paged. Set <code>routing_key_file</code> under
    <code>[pagerduty]</code>.
  </dd>
{:else if !status.deliveries.some(({ target }) => target === "pagerduty")}
  <dt>Paging</dt>
  <dd>Nothing has been sent yet. Try it with <code>reconcile test-page</code>.</dd>
{/if}
{#each status.deliveries as { target, last_delivered, waiting, refused, error } (target)}
  <dt>To {spaced(target)}</dt>
  <dd>
    last delivered {ago(last_delivered)}; {waiting} waiting, {refused} refused {#if error}<Badge state="failed" />
      {error}{/if}
  </dd>
{/each}
