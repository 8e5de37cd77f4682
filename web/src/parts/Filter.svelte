<!-- A choice or a text that is kept in the address under `key`. -->
<script lang="ts">
  import { place } from "../lib/place.svelte";
  import { spaced } from "../lib/words";
  import { firstPages } from "./Pager.svelte";

  interface Props {
    label: string;
    key: string;
    /** Without these it is a text. */
    choices?: string[];
    none?: string;
  }
  const { label, key, choices, none = "all" }: Props = $props();
  const value = $derived(place.query[key] ?? "");
  const set = (to: string): void => place.change({ ...firstPages(), [key]: to }, !choices);
</script>

<label>
  {label}
  {#if choices}
    <select {value} onchange={(event) => set(event.currentTarget.value)}>
      <option value="">{none}</option>
      {#each new Set([...choices, value].filter(Boolean)) as choice (choice)}
        <option value={choice}>{spaced(choice)}</option>
      {/each}
    </select>
  {:else}
    <input type="search" size="16" maxlength="128" {value} oninput={(event) => set(event.currentTarget.value)} />
  {/if}
</label>
