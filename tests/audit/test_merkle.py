"""Known answers: the test tree of the Certificate Transparency project, and the example of c2sp.org/signed-note."""

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from broker.audit import merkle, notes
from broker.errors import InputError

LEAVES = ["", "00", "10", "2021", "3031", "40414243", "5051525354555657", "606162636465666768696a6b6c6d6e6f"]
ROOTS = [
    "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
    "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d",
    "fac54203e7cc696cf0dfcb42c92a1d9dbaf70ad9e621f4bd8d98662f00e3c125",
    "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77",
    "d37ee418976dd95753c1c73862b9398fa2a2cf9b4ff0fdfe8b30cd95209614b7",
    "4e3bbb1f7b478dcfe71fb631631519a3bca12c9aefca1612bfce4c13a86264d4",
    "76e67dadbcdf1e10e1b74ddc608abd2f98dfb16fbce75277b5232a127f2087ef",
    "ddb89be403809e325750d3d263cd78929c2942b7942a34b77e122c9594a74c8c",
    "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328",
]
LEAF_1 = "96a296d224f285c67bee93c30f8a309157f0daa35dc5b87e410b78630a09cfc7"
LEAVES_2_3 = "5f083f0a1a33ca076a95279832580db3e0ef4584bdff1f54c8a360f50de3031e"
LEAVES_4_7 = "6b47aaf29ee3c2af9af889bc1fb9254dabd31177f16232dd6aab035ca39bf6e4"
LEAF_2 = "0298d122906dcfc10892cb53a73992fc5b9f493ea4c9badb27b791b4127a7fe7"
LEAF_3 = "07506a85fd9dd2f120eb694f86011e5bb4662e5c415a62917033d4a9624487e7"
LEAF_4 = "bc1a0643b12e4d2d7c77918f44e0f4f79a838b6cf9ec5b5c283e1f4d88599e6b"
LEAVES_6_7 = "ca854ea128ed050b41b35ffc1b87b8eb2bde461e9e3b5596ece6b9d5975a0ae0"
KEY = "example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k"
NOTE = (
    "This is an example message.\n\n— example.com/foo "
    "Uw2QOkn8srV1yJGh2VYRlL1Tnagv1YEq6TfXppzi2ONncAlTgK7Ztg1ERYNZXsYjOBH3mFXmRKuwHjG1Yu72IneyaQM=\n"
)


def tree_of(leaves):
    tree = merkle.TiledTree(0, None)
    for leaf in leaves:
        tree.append(merkle.leaf_hash(leaf))
    return tree


def cut_to(tree, size):
    return merkle.TiledTree(size, lambda level, number: tree.changed[level, number])


def test_leaves_that_come_in_batches_make_the_same_tiles():
    leaves = [merkle.leaf_hash(b"%d" % number) for number in range(66_000)]
    whole, size = tree_of(b"%d" % number for number in range(66_000)), 0
    for count in (0, 1, 255, 256, 300, 2048, 63_140):
        tree = cut_to(whole, size)
        tree.append(*leaves[size : size + count])
        size += count
        assert all(whole.changed[place].startswith(tile) for place, tile in tree.changed.items())
        assert tree.root() == cut_to(whole, size).root()
    assert tree.changed[2, 0] == whole.changed[2, 0]


def test_the_published_roots_and_proofs():
    tree, frontier = tree_of(map(bytes.fromhex, LEAVES)), merkle.Frontier()
    for size, root in enumerate(ROOTS):
        assert cut_to(tree, size).root().hex() == frontier.root().hex() == root
        frontier.append(tree.hash((size, size + 1)))
    assert [each.hex() for each in tree.inclusion(0)] == [LEAF_1, LEAVES_2_3, LEAVES_4_7]
    assert [each.hex() for each in tree.inclusion(5)] == [LEAF_4, LEAVES_6_7, ROOTS[4]]
    assert [each.hex() for each in tree.consistency(1)] == [LEAF_1, LEAVES_2_3, LEAVES_4_7]
    assert [each.hex() for each in tree.consistency(3)] == [LEAF_2, LEAF_3, ROOTS[2], LEAVES_4_7]
    assert [each.hex() for each in cut_to(tree, 5).consistency(2)] == [LEAVES_2_3, LEAF_4]


def test_the_worked_example_of_rfc_6962():
    tree = tree_of(bytes([number]) for number in range(7))
    spans = {"b": (1, 2), "c": (2, 3), "d": (3, 4), "f": (5, 6), "j": (6, 7)}
    spans |= {"g": (0, 2), "h": (2, 4), "i": (4, 6), "k": (0, 4), "l": (4, 7)}
    letters = {tree.hash(span): letter for letter, span in spans.items()}
    assert ["".join(letters[each] for each in tree.inclusion(at)) for at in (0, 3, 4, 6)] == ["bhl", "cgl", "fjk", "ik"]
    assert ["".join(letters[each] for each in tree.consistency(size)) for size in (3, 4, 6)] == ["cdgl", "l", "ijk"]


def wrong(proof):
    yield [*proof, bytes(32)]
    for at in range(len(proof)):
        yield proof[:at] + proof[at + 1 :]
        yield [*proof[:at], bytes(32), *proof[at + 1 :]]


def test_proofs_hold_across_tiles_and_no_wrong_one_does():
    sizes = [*range(1, 18), 255, 256, 257, 700, 65_535, 65_536, 65_800]
    whole, frontier, roots = tree_of(b"%d" % number for number in range(sizes[-1])), merkle.Frontier(), {}
    for number in range(sizes[-1]):
        frontier.append(merkle.leaf_hash(b"%d" % number))
        if frontier.size in sizes:
            roots[frontier.size] = frontier.root()
    for size in sizes:
        tree, root = cut_to(whole, size), roots[size]
        assert tree.root() == root
        remembering = merkle.Root(root, size)
        for old in (each for each in sizes if each <= size):
            leaf, path, proof = merkle.leaf_hash(b"%d" % (old - 1)), tree.inclusion(old - 1), tree.consistency(old)
            for signed in (merkle.Root(root, size), remembering, remembering):
                assert not signed.includes(old, leaf, path)
                assert not signed.includes(old - 1, bytes(32), path)
                assert not any(signed.includes(old - 1, leaf, each) for each in wrong(path))
                assert signed.includes(old - 1, leaf, path)
            assert merkle.extends(root, size, roots[old], old, proof)
            assert not merkle.extends(root, size, bytes(32), old, proof)
            assert not merkle.extends(bytes(32), size, roots[old], old, proof)
            assert not any(merkle.extends(root, size, roots[old], old, each) for each in wrong(proof))
        assert not merkle.extends(root, size, root, size + 1, [])


def test_notes_follow_the_specification():
    ours, theirs = (notes.Signer(name, Ed25519PrivateKey.generate()) for name in ("ours", "theirs"))
    keys, checkpoint = [ours.public, theirs.public], notes.Checkpoint("ours", 0, merkle.EMPTY_ROOT)
    cosigned = ours.sign(checkpoint.text) + f"— witness {notes.to_base64(bytes(76))}\n" * 16
    assert notes.open_checkpoint(cosigned, keys, cosigned=True) == checkpoint
    for note in (
        theirs.sign(checkpoint.text),
        cosigned.replace("witness", "wit\x01ness"),
        ours.sign(checkpoint.text.replace("\n0\n", "\n00\n")),
    ):
        with pytest.raises(notes.Unproven):
            notes.open_checkpoint(note, keys, cosigned=True)


def test_the_published_signed_note():
    keys = notes.parse_keys(KEY)
    assert notes.open_note(NOTE, keys, "it") == "This is an example message.\n"
    with pytest.raises(notes.Unproven, match="signature"):
        notes.open_note(NOTE.replace("message", "massage"), keys, "it")
    with pytest.raises(InputError):
        notes.parse_keys(KEY.replace("530d903a", "530d903b"))
