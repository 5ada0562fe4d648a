"""In a manual on one subject, the long passage that answers the question does not give way to many short ones."""

import pytest

from forebay.client import connect

RULES = {
    "Naming": "Public editor plugins must be named after the command that they add, in lower case.",
    "Licences": "Public editor plugins must carry a licence file, which is installed with them.",
    "Dependencies": "A package that installs public plugins must depend on the editor that loads them.",
    "Documentation": "The manuals of public editor plugins are installed by a package of their own.",
    "Minimal editor": "The minimal editor is installed with only those plugins that it must have to start.",
    "Versions": "Editor plugins must state the oldest editor version on which they can be installed.",
    "Compiling": "Public plugins must be compiled when they are installed, and not when they are built.",
    "Removal": "When an editor is removed, the public plugins that were installed for it must be cleaned up.",
    "Private plugins": "A program may bring private editor plugins, which must not be visible to others.",
    "Embedding": "A program that embeds the editor must be able to load the public plugins that are installed.",
    "Tests": "The tests of public editor plugins must run against the installed copy.",
    "Signing": "Editor plugins must be signed before they can be installed from a public archive.",
    "Upgrades": "After an upgrade of the editor, all installed public plugins must be built again.",
    "Build tools": "The build helper installs editor plugins, and works out what they must depend on.",
    "Local editors": "An editor that was installed by hand need not load the public plugins of the system.",
    "Conflicts": "Two public editor plugins that add the same command must not be installed together.",
    "Translations": "Public editor plugins should have their translations installed by the same package.",
    "Settings": "Editor plugins must not change a user's settings when they are installed.",
    "Old editors": "Public plugins for editors that are no longer supported must not be installed by default.",
    "Review": "New public editor plugins must be reviewed by a second maintainer.",
}
REASON = (
    "The maintainers agreed on this rule so that upgrades stay simple, and the archive's checks report any package"
    " that breaks it."
)
SEARCH_PATH = """\
At start-up the editor walks a list of folders, and takes the first match that it finds for each name. The list
begins with the folder of the open project, goes on to the user's own folder, and ends with those of the system. An
administrator may put more in front with an environment variable, but packages should not rely on that, because
services usually run with an empty environment. Folders that do not exist are skipped without a message. Archives on
the list are read as if they were folders, although this is slower, and it hides any change until the next start.

The order has changed twice. In the first releases the system's folders came first, which made it impossible to try
a newer copy without removing the old one. Later the project's folder was added, at first only behind a switch.
Scripts that still assume the early order should be corrected rather than worked around, and a warning is printed
when one is detected.

Public editor plugins must be installed in the shared folder `/opt/quill/addons`.

Anything that an administrator adds by hand belongs under the local tree instead, which package tools never touch.
That tree is searched earlier, so a local copy hides a packaged one of the same name. This is a common cause of
reports about faults that were fixed long ago, so ask for the output of the listing command before looking any
further. The listing shows each folder in order, what was found there, and which entries were hidden by earlier
ones."""


@pytest.mark.parametrize("budget", [800, 1500])
def test_the_long_passage_that_answers_enters(budget):
    sections = [f"## {title}\n\n{text} {REASON}" for title, text in RULES.items()]
    sections.insert(7, f"## Search path\n\n{SEARCH_PATH}")
    with connect() as client:
        client.publish_messages("s", None, "\n\n".join(["# Editor policy", *sections]), format="markdown", name="p.md")
        assert "/opt/quill/addons" in client.admit("s", "Where must public editor plugins be installed?", budget).text
