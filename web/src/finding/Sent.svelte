<!-- What was to go to PagerDuty, the webhook and its team, and what came of it. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { place } from "../lib/place.svelte";
  import Badge from "../parts/Badge.svelte";

  const { sent }: { sent: Api["SentEvent"][] } = $props();
  const TARGETS = {
    pagerduty: "PagerDuty",
    webhook: "the webhook",
    team_webhook: "the team's webhook",
    team_mail: "the team's mail",
  } as const;
</script>

<section class="card">
  <h2>Sent</h2>
  <dl>
    {#each sent as { at, done_at, action, target, state, summary, error }, number (number)}
      <dt>{place.stamp(done_at ?? at).slice(5)}</dt>
      <dd>
        <Badge {state} />
        {action} to {TARGETS[target]}{error ? `: ${error}` : ""}
        {#if action === "trigger" && state === "delivered"}<div class="faint">{summary}</div>{/if}
      </dd>
    {/each}
  </dl>
</section>
