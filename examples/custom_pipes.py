"""Chain the pipes by hand, with a node of your own among them: python examples/custom_pipes.py SOURCE"""

import argparse

from torchdata.nodes import BaseNode, Loader

from torch_i1 import pipes


class Prefix(BaseNode):
    """Puts a text before each caption. Like the pipes around it, it works on a chunk: a dict of columns."""

    def __init__(self, source, text):
        super().__init__()
        self.source, self.text = source, text

    def reset(self, initial_state=None):
        super().reset(initial_state)
        self.source.reset(None if initial_state is None else initial_state["source"])

    def get_state(self):
        return {"source": self.source.state_dict()}

    def next(self):
        chunk = next(self.source)
        return {**chunk, "caption": [self.text + caption for caption in chunk["caption"]]}


def build(source):
    node = pipes.SpanPlanner(pipes.ShardLister(source), batch_size=8)
    node = pipes.RecordSplitter(pipes.FsspecOpener(node))
    node = pipes.CaptionSampler(pipes.ExampleDecoder(node), caption="shortest")
    node = Prefix(node, "a photograph: ")
    return pipes.ResizeCrop(node, size=128)


def show(label, batch):
    print(f"{label}: {tuple(batch['image'].shape)}, {batch['caption'][0][:60]!r}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    args = parser.parse_args()

    loader = Loader(build(args.source))
    batches = iter(loader)
    show("first", next(batches))
    state = loader.state_dict()
    show("second", next(batches))

    resumed = Loader(build(args.source))
    resumed.load_state_dict(state)
    show("resumed", next(iter(resumed)))

    for each in (loader, resumed):
        each.root.close()


if __name__ == "__main__":
    main()
