<!-- The answer first, in the command line's words. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { arrow } from "../lib/words";

  /** `about` is left off the front, where the heading has it already. */
  const { words, about }: { words: Api["Words"] | null | undefined; about?: string } = $props();
</script>

{#each words?.opening ?? [] as line, at (at)}
  <p class={{ lead: at === 0 }}>{arrow(about && line.startsWith(`${about}  `) ? line.slice(about.length) : line)}</p>
{/each}
