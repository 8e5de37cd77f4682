<!-- An answer, or what stands in for it while it is loading or has been refused. -->
<script lang="ts" generics="T">
  import type { Snippet } from "svelte";
  import type { Asked } from "../lib/asked.svelte";
  import { place } from "../lib/place.svelte";
  import { capital } from "../lib/words";

  interface Props {
    asked: Asked<T>;
    /** Such as "the link's books". */
    what: string;
    /** The section in which to offer names that are like an unknown one. */
    section?: string;
    /** Shown where finding nothing is an answer, and no failure. */
    none?: Snippet;
    children: Snippet<[T]>;
  }
  const { asked, what, section, none, children }: Props = $props();
</script>

{#if asked.value !== undefined}
  {#if asked.error}
    <p class="notice" role="status">This could not be refreshed, and may be out of date: {asked.error.message}.</p>
  {/if}
  <div aria-busy={asked.loading}>{@render children(asked.value)}</div>
{:else if none && asked.error?.status === 404}
  {@render none()}
{:else if asked.error}
  <div class="failure" role="alert">
    <p><strong>Cannot show {what}.</strong> {capital(asked.error.message)}</p>
    <p class="row">
      {#each section ? asked.error.near : [] as name (name)}
        <a class="button" href={place.to(section ?? "", name)}>{name}</a>
      {/each}
      {#if asked.error.status === 400 || asked.error.status === 404}
        <a class="button" href={place.with({ range: "15m", span: undefined })}>Last 15 minutes</a>
        <a class="button" href={place.path}>Clear all choices</a>
        <a class="button" href="/">Now</a>
      {:else}
        <button onclick={asked.again}>Try again</button>
      {/if}
    </p>
  </div>
{:else if asked.loading}
  <p class="faint" role="status" aria-busy="true">Loading {what}… A shorter range is quicker.</p>
{/if}

<style>
  div[aria-busy="true"] {
    opacity: 0.55;
    transition: opacity 0.1s 0.2s;
  }
</style>
