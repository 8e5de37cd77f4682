<!-- A finding's severity and state, and whatever keeps its page from somebody. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { someOf } from "../lib/words";
  import Badge from "../parts/Badge.svelte";

  const { finding }: { finding: Api["Finding"] } = $props();
</script>

<Badge state={finding.severity} />
<Badge state={finding.state} />
{#if finding.paging === "refused"}<Badge state="refused" label="page refused" />{/if}
{#if finding.paging === "sending"}<Badge state="waiting" label="page waiting" />{/if}
{#if finding.silenced_by.length}<Badge state="silenced" label="silenced by {someOf(finding.silenced_by)}" />{/if}
