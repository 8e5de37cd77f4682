<!-- A row's name, which leads to its page if it has one, and whose it is. -->
<script lang="ts">
  import { whoPage } from "../lib/owners";
  import type { Changes } from "../lib/place.svelte";
  import type { By } from "./rows";

  interface Props {
    row: { name: string; kind: string; user?: string | null; team?: string | null };
    by: By;
    then?: Changes;
  }
  const { row, by, then }: Props = $props();
  const hasPage = $derived(
    by === "user"
      ? Boolean(row.user)
      : by === "job"
        ? /^\d/.test(row.name)
        : by === "program" && row.kind === "process" && row.name !== "unknown program",
  );
  const whose = $derived([by === "job" && row.user, by !== "team" && row.team && `team ${row.team}`].filter(Boolean));
</script>

{#if hasPage}<a href={whoPage(`${by}:${row.name}`, then)}>{row.name}</a>{:else}{row.name}{/if}{#if whose.length}<span
    class="faint"
  >
    {` ${whose.join(", ")}`}
  </span>{/if}

<style>
  span {
    margin-left: 4px;
    font-weight: 400;
  }
</style>
