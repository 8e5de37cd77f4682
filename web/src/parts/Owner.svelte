<!-- An owner's names, each leading to its page. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { program, sharers, whoPage, workload } from "../lib/owners";
  import type { Changes } from "../lib/place.svelte";

  const { owner, then }: { owner: Api["Owner"]; then?: Changes } = $props();
  const work = $derived(workload(owner));
</script>

{#if owner.user}<a href={whoPage(`user:${owner.user}`, then)}><strong>{owner.user}</strong></a>{/if}
{#if owner.program && owner.kind === "process"}
  <a href={whoPage(`program:${owner.program}`, then)}>{program(owner)}</a>
{:else}
  {program(owner)}
{/if}
{#if work}<a href={whoPage(work.name, then)}>{work.label}</a>{/if}
{sharers(owner)}
{#if owner.dataset}<span class="faint">{owner.dataset}</span>{/if}

<style>
  a {
    margin-right: 3px;
  }
</style>
