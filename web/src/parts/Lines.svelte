<!-- Sentences under a heading; nothing if there are none. An indented one is to be typed. -->
<script lang="ts">
  const { title, lines }: { title: string; lines: string[] } = $props();
</script>

{#if lines.length}
  <h3>{title}</h3>
  {#each lines as line, at (at)}
    <p>
      {#if line.startsWith("  ")}<code>{line.trim()}</code>{:else}{line}{/if}
    </p>
  {/each}
{/if}

<style>
  p {
    margin: 2px 0;
  }
</style>
