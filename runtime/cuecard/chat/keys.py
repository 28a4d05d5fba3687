"""The keys of the chat, on top of prompt_toolkit's Emacs keys."""

from typing import TYPE_CHECKING

from prompt_toolkit.buffer import CompletionState
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.filters import Condition, completion_is_selected, has_focus, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

if TYPE_CHECKING:
    from cuecard.chat.inline import InlineScreen


def bindings(screen: "InlineScreen") -> KeyBindings:
    keys, draft, answering = KeyBindings(), screen.draft, screen.answering
    writing, replying = has_focus(draft), has_focus(answering.buffer)
    choosing = Condition(lambda: bool(answering.field and answering.field.options))
    empty = Condition(lambda: not (answering.buffer if answering.has_keys else draft).text)

    @keys.add("enter", filter=writing | replying)
    def _send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.char_before_cursor == "\\" and buffer.cursor_position:
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif buffer is not draft:
            answering.accept()
        else:
            answering.note_typing()
            line = draft.text
            draft.reset(append_to_history=bool(line.strip()))
            screen.chat.submit(line)

    @keys.add("enter", filter=writing & completion_is_selected & Condition(lambda: not draft.text.startswith("/")))
    def _take_completion(event: KeyPressEvent) -> None:
        draft.complete_state = None

    @keys.add("escape", "enter", filter=writing | replying)
    def _new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("c-c", filter=~is_searching)
    def _cancel_or_clear(event: KeyPressEvent) -> None:
        if screen.chat.busy:
            screen.chat.interrupt()
        elif draft.text:
            draft.reset()
        else:
            screen.canvas.show([("Ctrl-D or /quit leaves", "quiet")], "leaving")

    @keys.add("escape", filter=~is_searching)
    def _close_menu_or_cancel(event: KeyPressEvent) -> None:
        if draft.complete_state:
            draft.cancel_completion()
        else:
            screen.chat.interrupt()

    @keys.add("c-d", filter=empty & ~is_searching)
    def _leave_or_decline(event: KeyPressEvent) -> None:
        answering.decline() if answering.has_keys else screen.close()

    @keys.add("c-g", filter=writing)
    @keys.add("c-x", "c-e", filter=writing)
    def _open_editor(event: KeyPressEvent) -> None:
        event.app.create_background_task(screen.edit_draft())

    @keys.add("c-z")
    def _suspend(event: KeyPressEvent) -> None:
        event.app.suspend_to_background()

    # The usual binding drops a Tab that comes before the menu of the last key has been made.
    @keys.add("tab", filter=writing)
    def _complete(event: KeyPressEvent) -> None:
        if not draft.complete_state:
            offers = list(draft.completer.get_completions(draft.document, CompleteEvent(completion_requested=True)))
            draft.complete_state = CompletionState(draft.document, offers) if offers else None
        if state := draft.complete_state:
            draft.complete_next()
            if len(state.completions) == 1:
                draft.complete_state = None

    @keys.add("tab", filter=writing & Condition(lambda: answering.field is not None))
    def _go_to_question(event: KeyPressEvent) -> None:
        answering.has_keys = True
        screen.place_focus()

    @keys.add("up", filter=replying & choosing)
    @keys.add("down", filter=replying & choosing)
    def _move(event: KeyPressEvent) -> None:
        answering.move(-1 if event.key_sequence[0].key == "up" else 1)

    return keys
