_target_: members.Members
