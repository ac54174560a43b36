# The answer to one command.

string FOUND="found"
string AMBIGUOUS="ambiguous"
string NOT_FOUND="not_found"
string NO_SCENE="no_scene"
string NOT_A_COMMAND="not_a_command"
string ERROR="error"

string INTENT_GO="go"
string INTENT_FIND="find"
string INTENT_QUESTION="question"
string INTENT_TEACH="teach"
string INTENT_STOP="stop"
string INTENT_OTHER="other"

std_msgs/Header header  # the frame and stamp of the map that was used
string command          # the text as received
string status           # one of the first six constants
string reply            # a one-sentence reply for speech output
Object[] candidates     # up to 5, best first. Act on the first only if the status is FOUND
bool has_goal
Goal goal               # valid only if has_goal is true. Navigate to it only if should_move is true
string intent           # the command's intent: one of the INTENT_ constants
bool should_move        # whether the motion policy permits navigating to goal
