<!-- A stall's stacks: each task on top, and under it the kernel functions that it was in, outermost first. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { describe } from "../lib/owners";
  import { count, percent } from "../lib/words";

  const { stall }: { stall: Api["Stall"] } = $props();

  interface Frame {
    name: string;
    samples: number;
    inner: Frame[];
  }

  const tasks = $derived(
    stall.tasks.map(({ pid, owner, samples, stacks }) => {
      const task: Frame = {
        name: `${owner ? describe(owner) : "a process that ended"}, pid ${pid}`,
        samples,
        inner: [],
      };
      for (const stack of stacks) {
        let outer = task;
        for (const name of stack.frames.length ? stack.frames.toReversed() : ["(its own code)"]) {
          const known = outer.inner.find((frame) => frame.name === name);
          const frame = known ?? { name, samples: 0, inner: [] };
          if (!known) outer.inner.push(frame);
          frame.samples += stack.samples;
          outer = frame;
        }
      }
      return task;
    }),
  );
</script>

{#snippet level(frames: Frame[], whole: number, depth: number)}
  <ul class="bare">
    {#each frames as frame, at (at)}
      <li style:width="{(frame.samples / Math.max(whole, 1)) * 100}%">
        <div
          class={{ task: depth === 0, last: !frame.inner.length }}
          title="{frame.name}: {count(frame.samples, 'sample')}"
        >
          {frame.name} <span>{percent(frame.samples / Math.max(stall.samples, 1))}</span>
        </div>
        {#if frame.inner.length}{@render level(frame.inner, frame.samples, depth + 1)}{/if}
      </li>
    {/each}
  </ul>
{/snippet}

{@render level(tasks, stall.samples, 0)}

<style>
  ul {
    display: flex;
    margin: 0;
  }
  li {
    min-width: 0;
  }
  div {
    margin: 0 1px 1px 0;
    padding: 1px 6px;
    font:
      0.82rem/1.6 ui-monospace,
      monospace;
    white-space: nowrap;
    overflow: hidden;
    text-overflow: ellipsis;
    border-radius: 2px;
    background: color-mix(in srgb, var(--heat) 22%, var(--card));
  }
  .last {
    background: color-mix(in srgb, var(--heat) 45%, var(--card));
    font-weight: 700;
  }
  .task {
    background: var(--chosen);
  }
</style>
